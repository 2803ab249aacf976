# BIG-Bench Hard as on the Open LLM Leaderboard v2. Fields: description (of the task), question, choices, answer.
# There, too, nothing stands between the description and the first shot.
preamble: "{{ description }}"
prompt: "Q: {{ question }}\nA:"
shots: 3
scoring:
  kind: choice
  per_character: true
