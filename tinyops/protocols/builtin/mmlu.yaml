# MMLU as on the Open LLM Leaderboard v1. Fields: question, choices, answer. The subscenario is the subject.
preamble: "The following are multiple choice questions (with answers) about {{ subscenario | replace('_', ' ') }}.\n\n"
prompt: |-
  {{ question | trim }}
  {% for choice in choices %}{{ letters[loop.index0] }}. {{ choice }}
  {% endfor %}Answer:
shots: 5
weighting: subscenario
scoring:
  kind: letter
