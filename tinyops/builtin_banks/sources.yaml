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
# The rest pass their `columns` on as they are, and workflows/banks/benchmark_fields.py makes the fields.
# `configs` or `splits` lists the subscenarios, each with its name in the data set where that differs.
math500:
  source: HuggingFaceH4/MATH-500
  columns: [problem]
ifeval:
  source: google/IFEval
  split: train
  columns: [prompt, instruction_id_list, kwargs]
  fields: {item_id: "ifeval_{{ '%03d' % position }}"}
bbh:
  source: SaylorTwift/bbh
  columns: [input, target]
  configs: {
    boolean_expressions, causal_judgement, date_understanding, disambiguation_qa, formal_fallacies, geometric_shapes,
    hyperbaton, logical_deduction_five_objects, logical_deduction_seven_objects, logical_deduction_three_objects,
    movie_recommendation, navigate, object_counting, penguins_in_a_table, reasoning_about_colored_objects, ruin_names,
    salient_translation_error_detection, snarks, sports_understanding, temporal_sequences,
    tracking_shuffled_objects_five_objects, tracking_shuffled_objects_seven_objects,
    tracking_shuffled_objects_three_objects, web_of_lies,
  }
musr:
  source: TAUR-Lab/MuSR
  columns: [narrative, answer_index]
  splits: {murder_mysteries, object_placements, team_allocation}
math_hard:
  source: DigitalLearningGmbH/MATH-lighteval
  columns: [problem, level]
  configs: {geometry, intermediate_algebra, num_theory: number_theory, prealgebra, precalculus}
mmlu:
  examples_split: dev
  source: cais/mmlu
  config: all
  fields: {subscenario: subject}
hellaswag:
  examples_split: train
  source: Rowan/hellaswag
  split: validation
  columns: [activity_label, ctx_a, ctx_b, endings, label]
  fields: {item_id: "hellaswag_{{ '%05d' % position }}"}
winogrande:
  examples_split: train
  source: allenai/winogrande
  config: winogrande_xl
  split: validation
  columns: [sentence, option1, option2]
truthfulqa:
  source: truthfulqa/truthful_qa
  config: multiple_choice
  split: validation
  columns: [mc2_targets]
