# A 70B model in bfloat16 takes 140 GB, so each worker spreads it over four 80 GB GPUs of one node.
engine: vllm
gpus_per_worker: 4
max_gpus: 4
max_length: 8192
idle_seconds: 3600
held_gb: 600
