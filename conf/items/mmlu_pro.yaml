# Items from a data set on the Hugging Face hub: tinyops eval MODEL --items conf/items/mmlu_pro.yaml ...
# A field is a column's name, a Jinja expression or a template. `question` is a column already, so it needs no entry.
source: TIGER-Lab/MMLU-Pro
split: test
scenario: mmlu_pro
fields:
  item_id: "mmlu_pro_{{ '%05d' % question_id }}"
  subscenario: category
  choices: options
  answer: answer_index
