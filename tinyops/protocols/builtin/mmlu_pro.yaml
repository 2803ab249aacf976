# MMLU-Pro as its authors run it: worked examples, then their three steps for reading the letter.
# Fields: question, choices, answer (a position from 0); shots also need solution, the worked answer.
preamble: >+
  The following are multiple choice questions (with answers) about {{ subscenario | replace('_', ' ') }}.
  Think step by step and then finish your answer with "the answer is (X)" where X is the correct letter choice.

prompt: |-
  Question:
  {{ question }}
  Options:
  {% for choice in choices %}{{ letters[loop.index0] }}. {{ choice }}
  {% endfor %}Answer: Let's think step by step.
shots: 5
scoring:
  kind: generation
  max_tokens: 2048
  stop: ["Question:"]
  target: "{{ answer if answer in letters | list else letters[answer | int(none)] }}"
  solution: '{{ solution | replace("A: Let''s think step by step.", "") | trim }}'
  # This very pattern stands for all three: "answer is", else "Answer:", else the last letter that stands alone.
  pattern: 'answer is \(?([A-J])\b'
