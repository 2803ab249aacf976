"""Small logs in the layouts of other tools."""

import json

from tinyops.records import Item

TIME = "2026-01-21T03-44-18.458309"


def quiz(count=6, scenario="quiz"):
    return [
        Item(
            f"{scenario}_{n}", scenario, scenario, {"question": f"{scenario} {n}?", "choices": ["x", "y"], "answer": 0}
        )
        for n in range(count)
    ]


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def lm_eval_log(folder, documents, task="quiz", model="org/model", time=TIME, shots=0, recorded=(), **metrics):
    """`metrics` holds a list of scores for each name, and `recorded` more entries of the results file."""
    records = [
        {"doc_id": n, "doc": dict(document), "filter": "none", "metrics": list(metrics)}
        | {name: scores[n] for name, scores in metrics.items()}
        for n, document in enumerate(documents)
    ]
    path = write_lines(folder / f"samples_{task}_{time}.jsonl", records)
    results = {"model_name": model, "n-shot": {task: shots}} | dict(recorded)
    (folder / f"results_{time}.json").write_text(json.dumps(results))
    return path


def inspect_sample(number, question, value, epoch=1):
    return {"id": number, "epoch": epoch, "input": question, "scores": value and {"choice": {"value": value}}}


def inspect_log(path, samples):
    run = {"task": "evals/quiz", "model": "org/model"}
    path.write_text(json.dumps({"version": 2, "status": "success", "eval": run, "samples": samples}))
    return path
