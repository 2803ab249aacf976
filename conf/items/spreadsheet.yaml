# Items from a table with its own headers. The path counts from this file's folder, and ids are made from the rows.
source: spreadsheet.csv
scenario: support_desk
fields:
  subscenario: Topic
  question: Customer question
  choices: "[A, B, C]"
  answer: Right
