# Multiple choice for a base model, by the likelihood of the letter. Fields: question, choices, answer.
prompt: |-
  {{ question }}
  {% for choice in choices %}{{ letters[loop.index0] }}. {{ choice }}
  {% endfor %}Answer:
scoring:
  kind: letter
