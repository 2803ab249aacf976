# A judge sorts each answer into a category. Fields: question, and answer if there is a reference.
# The judge's address is TINYOPS_JUDGE_URL, and its key TINYOPS_JUDGE_KEY.
chat: true
prompt: "{{ question }}"
scoring:
  kind: generation
  max_tokens: 2048
  judge:
    model: Qwen/Qwen3-32B
    explain: true
    rubric: |
      right: it agrees with the reference and says nothing false.
      partial: it is true, but leaves out part of the reference.
      wrong: anything else.
  categories: {wrong: 0, partial: 0.5, right: 1}
