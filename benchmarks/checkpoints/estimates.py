"""Two real models' ARC estimates on each engine, beside their true scores on all items, with 5 shots.

python benchmarks/checkpoints/estimates.py ENGINE [--full]
"""

import sys

from real import MODEL, SCRATCH, bank_folder

import tinyops

for model in (MODEL, "HuggingFaceTB/SmolLM2-360M-Instruct"):
    options = {"engine": sys.argv[1], "full": "--full" in sys.argv, "tracking_uri": f"sqlite:///{SCRATCH}/mlflow.db"}
    evaluation = tinyops.evaluate(model, bank_folder("arc", 5), **options)
    found, truth = evaluation.mean, evaluation.full and f"{evaluation.full.mean.score:.1%}"
    print(f"{model}: {found.score:.1%} ({found.low:.1%} to {found.high:.1%}) {found.flags}; true {truth}", flush=True)
