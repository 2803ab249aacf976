# The templates of grid.parquet, fixed before any was scored. Each changes the built-in arc_challenge protocol.
- name: question_answer
  shots: 0
- name: question_answer_5_shots
  shots: 5
- name: bare
  prompt: "{{ question }}"
  shots: 0
- name: q_a_2_shots
  prompt: "Q: {{ question }}\nA:"
  shots: 2
- name: exam
  preamble: "These are questions from a school science exam, with their correct answers.\n\n"
  shots: 0
- name: the_answer_is
  prompt: "{{ question }} The answer is"
  shots: 0
- name: choices_listed
  prompt: "Question: {{ question }}\nChoices: {{ choices | join('; ') }}\nAnswer:"
  shots: 1
- name: letter
  prompt: &lettered "{{ question }}\n{% for choice in choices %}{{ letters[loop.index0] }}. {{ choice }}\n{% endfor %}Answer:"
  scoring: {kind: letter}
  shots: 0
- name: letter_3_shots
  prompt: *lettered
  scoring: {kind: letter}
  shots: 3
- name: chat
  prompt: "{{ question }}"
  chat: true
  shots: 0
- name: chat_teacher
  system: You are a science teacher. Answer in a few words.
  prompt: "{{ question }}"
  chat: true
  shots: 0
- name: chat_3_shots
  prompt: "{{ question }}"
  chat: true
  shots: 3
