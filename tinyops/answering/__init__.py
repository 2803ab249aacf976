"""From item to answer: prompt, tokenise, run, grade."""
