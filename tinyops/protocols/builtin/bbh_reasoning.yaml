# BIG-Bench Hard for reasoning and hosted models: no shots, then the choice that the model settles on.
# Fields: description, question, choices, answer. A choice is a letter in brackets, a word or a number.
chat: true
prompt: |-
  {{ description }}

  {{ question }}

  Think step by step, and end with "The answer is X", where X is
  {%- if choices[0] == "(A)" %} the letter of your choice.
  {%- elif choices[0] == "0" %} a number in digits.
  {%- else %} {{ choices | join(" or ") }}.{% endif %}
scoring:
  kind: generation
  max_tokens: 8192
  compare: letter
