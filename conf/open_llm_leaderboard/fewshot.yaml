# The solved examples for items.yaml. TruthfulQA has a fixed primer instead.
- source: allenai/ai2_arc
  config: ARC-Challenge
  split: train
  scenario: arc_challenge
  fields: {choices: choices.text, answer: choices.label.index(answerKey)}
- source: Rowan/hellaswag
  split: train
  scenario: hellaswag
  fields: {activity_label: activity_label, ctx_a: ctx_a, ctx_b: ctx_b, choices: endings, answer: label | int}
- source: cais/mmlu
  config: all
  split: dev
  scenario: mmlu
  fields: {subscenario: subject}
- source: allenai/winogrande
  config: winogrande_xl
  split: train
  scenario: winogrande
  fields: {question: sentence, choices: "[option1, option2]", answer: answer | int - 1}
- source: openai/gsm8k
  config: main
  split: train
  scenario: gsm8k
  fields: {solution: answer, answer: "answer.split('####')[-1] | trim"}
