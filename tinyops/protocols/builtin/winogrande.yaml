# Winogrande as on the Open LLM Leaderboard v1. Fields: question (with a _ for the blank), choices, answer.
prompt: "{{ question }}"
shots: 5
scoring:
  kind: cloze
