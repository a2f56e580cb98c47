"""From a question and its evidence to a prompt, and from the prompt to an answer."""
