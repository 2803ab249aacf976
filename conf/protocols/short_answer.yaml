# Short answers from a chat model. Fields: question, answer (a text, or a list of right ones).
chat: true
system: Reply with the answer alone.
prompt: "{{ question }}"
scoring:
  kind: generation
  max_tokens: 2048
  compare: words
