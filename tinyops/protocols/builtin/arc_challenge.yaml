# ARC-Challenge as on the Open LLM Leaderboard v1. Fields: question, choices, answer.
prompt: "Question: {{ question }}\nAnswer:"
shots: 25
scoring:
  kind: choice
  per_character: true
