# Sampled reasoning, graded by mathematical equivalence. Fields: question, answer (LaTeX).
chat: true
chat_options: {enable_thinking: true}
prompt: |-
  {{ question }}

  Put your final answer in \boxed{}.
scoring:
  kind: generation
  max_tokens: 30000
  temperature: 0.6
  top_p: 0.95
  compare: math
