# A team's usual settings: tinyops watch FOLDER --bank REF --config conf/settings.yaml
tracking_uri: http://mlflow.example.com:5000
ray_address: http://ray.example.com:8265
engine: vllm
dtype: bfloat16
gpus_per_worker: 1
max_gpus: 2
idle_seconds: 600
