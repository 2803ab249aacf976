# The six scenarios of the Open LLM Leaderboard v1, for lb.pickle from the tinyBenchmarks repository:
#
#   tinyops bank fit lb.pickle --items conf/open_llm_leaderboard/items.yaml \
#     --fewshot conf/open_llm_leaderboard/fewshot.yaml --out banks/open_llm_leaderboard
#
# Each scenario takes the built-in protocol of its name. An item's id is made from its row, as lb.pickle's are.
- source: allenai/ai2_arc
  config: ARC-Challenge
  scenario: arc_challenge
  fields: {source_id: id, choices: choices.text, answer: choices.label.index(answerKey)}
- source: Rowan/hellaswag
  split: validation
  scenario: hellaswag
  fields: {activity_label: activity_label, ctx_a: ctx_a, ctx_b: ctx_b, choices: endings, answer: label | int}
- source: cais/mmlu
  config: all
  scenario: mmlu
  fields: {subscenario: subject}
- source: truthfulqa/truthful_qa
  config: multiple_choice
  split: validation
  scenario: truthfulqa
  fields: {mc2_choices: mc2_targets.choices, mc2_labels: mc2_targets.labels}
- source: allenai/winogrande
  config: winogrande_xl
  split: validation
  scenario: winogrande
  fields: {question: sentence, choices: "[option1, option2]", answer: answer | int - 1}
- source: openai/gsm8k
  config: main
  scenario: gsm8k
  fields: {solution: answer, answer: "answer.split('####')[-1] | trim"}
