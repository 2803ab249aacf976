# MATH-500 for chat and reasoning models: no shots, then the expression that the model settles on.
# Fields: question, answer (LaTeX).
chat: true
prompt: |-
  {{ question }}

  Solve this step by step, and put the final answer in \boxed{}.
scoring:
  kind: generation
  max_tokens: 10240
  solution: "{{ solution }}"
  compare: math
