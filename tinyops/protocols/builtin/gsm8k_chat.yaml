# GSM8K for chat and reasoning models: no shots, then the number that the model settles on.
# Fields: question, answer.
chat: true
prompt: |-
  {{ question }}

  Solve this step by step, and put the final number in \boxed{}.
scoring:
  kind: generation
  max_tokens: 4096
  solution: "{{ solution }}"
  compare: number
