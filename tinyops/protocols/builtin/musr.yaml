# MuSR as on the Open LLM Leaderboard v2. Fields: narrative, question, choices, answer.
prompt: |-
  {{ narrative }}

  {{ question }}

  {% for choice in choices %}{{ loop.index }} - {{ choice }}
  {% endfor %}
  Answer:
scoring:
  kind: choice
  per_character: true
