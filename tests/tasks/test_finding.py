"""Reading only some of lm-eval's folders finds what its whole index holds."""

import pytest
from lm_eval.tasks import TaskManager

from tinyops.tasks.harness.finding import _built_in


@pytest.mark.servers
def test_every_name_leads_to_the_same_file_and_every_tag_to_the_same_tasks():
    for name, entry in TaskManager().task_index.items():
        found = _built_in(name)
        assert (found.kind, found.yaml_path) == (entry.kind, entry.yaml_path), name
        assert entry.yaml_path or found.tags == entry.tags, name
