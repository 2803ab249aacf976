# The probability that a judge prefers the output to a reference answer. Fields: question, answer.
# The judge's address is TINYOPS_JUDGE_URL, and its key TINYOPS_JUDGE_KEY.
chat: true
prompt: "{{ question }}"
scoring:
  kind: generation
  max_tokens: 2048
  judge:
    model: Qwen/Qwen3-32B
    pairwise: true
    rubric: The better answer is more accurate and more helpful. Length earns nothing.
