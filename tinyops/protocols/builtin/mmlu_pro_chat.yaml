# MMLU-Pro for chat and reasoning models: no shots, then the letter that the model settles on.
# Fields: question, choices, answer.
chat: true
prompt: |-
  {{ question }}

  {% for choice in choices %}{{ letters[loop.index0] }}. {{ choice }}
  {% endfor %}
  Think step by step, and end with "The answer is (X)", where X is the letter of your choice.
scoring:
  kind: generation
  max_tokens: 8192
  compare: letter
