import json

import fsspec
import pytest

from tests.banks import steps
from tests.checkpoints.saves import save_shards
from tests.models import tiny_model, tiny_tokenizer
from tests.processes import free_port, running, wait_for_http
from tests.servers import BIN, TINYOPS


@pytest.mark.servers
def test_a_bucket_is_watched_like_a_folder(services, run_id, tiny_bank, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_ENDPOINT_URL": url}
    keys |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    with running([BIN / "moto_server", "--host", "127.0.0.1", "--port", port], tmp_path / "s3.log") as server:
        wait_for_http(url, server)
        bucket = fsspec.filesystem(
            "s3", key="test", secret="test", endpoint_url=url, client_kwargs={"region_name": "us-east-1"}
        )
        bucket.call_s3("create_bucket", Bucket="bucket")
        for step in (1, 2, 3):
            tiny_model(seed=step).save_pretrained(folder := tmp_path / f"checkpoint-{step}", max_shard_size="100KB")
            tiny_tokenizer().save_pretrained(folder)
            if step == 2:
                max(folder.glob("*.safetensors")).unlink()
            bucket.put(str(folder), f"bucket/run/{folder.name}", recursive=True)
        save_shards(folder := tmp_path / "checkpoint-4", {"model": tiny_model(seed=4).state_dict()})
        bucket.put(str(folder), f"bucket/run/{folder.name}", recursive=True)
        command = [*TINYOPS, "watch", "s3://bucket/run", "--bank", tiny_bank, "--run-id", run_id, "--once", "--json"]
        command += ["--base-model", tmp_path / "checkpoint-1"]
        with running(command, tmp_path / "log", keys) as watcher:
            watcher.wait(300)
    said = watcher.log.read_text()
    assert steps(services, run_id) == [1, 3, 4], said
    (gap,) = json.loads(said[said.index("\n{\n") :])["gaps"]
    assert (gap["step"], "lacks its shard model-0000" in gap["cause"]) == (2, True)
