# GSM8K as on the Open LLM Leaderboard v1, but without its stop at every colon.
# Fields: question, answer; shots also need solution, which ends in "#### <answer>".
prompt: "Question: {{ question }}\nAnswer:"
shots: 5
scoring:
  kind: generation
  max_tokens: 256
  stop: ["Question:", "</s>", "<|im_end|>"]
  solution: "{{ solution }}"
  pattern: '#### (-?[0-9.,]+)'
  compare: number
