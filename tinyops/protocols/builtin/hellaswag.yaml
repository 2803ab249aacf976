# HellaSwag as on the Open LLM Leaderboard v1. Fields: activity_label, ctx_a, ctx_b, choices, answer.
prompt: >-
  {{ (activity_label ~ ": " ~ ctx_a ~ " " ~ (ctx_b | default("") | capitalize)) | trim
  | replace(" [title]", ". ") | regex_replace("\\[.*?\\]", "") | replace("  ", " ") }}
shots: 10
scoring:
  kind: choice
  choice: >-
    {{ choice | trim | replace(" [title]", ". ") | regex_replace("\\[.*?\\]", "") | replace("  ", " ") }}
  per_character: true
