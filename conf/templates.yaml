# Templates for `tinyops prompts --templates`, for items with `question` and `choices`.
# Each has a name, and changes whichever keys of the bank's protocol it lists.
- name: as_calibrated
- name: short
  prompt: "Q: {{ question }}\nA:"
  shots: 0
- name: instructed
  preamble: "Answer each question correctly.\n\n"
  shots: 0
- name: lettered
  prompt: |-
    {{ question }}
    {% for choice in choices %}{{ letters[loop.index0] }}. {{ choice }}
    {% endfor %}Answer:
  scoring: {kind: letter}
  shots: 0
- name: chat    # through the checkpoint's own chat template
  chat: true
  system: Answer in a few words.
  prompt: "{{ question }}"
  shots: 0
