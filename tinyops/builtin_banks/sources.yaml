# Where the built-in banks' items and shots come from, by scenario. They are kept here and not in the banks, so that a
# bank from a stranger cannot have a file read or a data set fetched.
arc_challenge:
  examples_split: train
  source: allenai/ai2_arc
  config: ARC-Challenge
  fields: {choices: choices.text, answer: choices.label.index(answerKey)}
gsm8k:
  examples_split: train
  source: openai/gsm8k
  config: main
  fields: {solution: answer, answer: "answer.split('####')[-1] | trim"}
mmlu_pro:
  examples_split: validation
  source: TIGER-Lab/MMLU-Pro
  fields:
    item_id: "mmlu_pro_{{ '%05d' % question_id }}"
    subscenario: category
    choices: options | reject('eq', 'N/A') | list
    answer: answer_index
    solution: cot_content
