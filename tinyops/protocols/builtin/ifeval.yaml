# IFEval as on the Open LLM Leaderboard v2, by strict accuracy at the prompt level.
# Fields: question, instruction_id_list, kwargs. The prompt reads the grader's two, so an item without them is refused.
prompt: "{% set _ = [instruction_id_list | first, kwargs | first] %}{{ question }}"
scoring:
  kind: generation
  max_tokens: 1280
  grader: {name: lm_eval.ifeval, version: 1}
