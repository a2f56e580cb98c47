"""A small made-up question set, for judging a model's layers when no data is at hand.

No model can know the facts, and each question words its fact differently, so that finding the
passage takes meaning and answering takes the passage.
"""

import random

from hfystore.evaluation.beir import Question
from hfystore.records import Document

_TOWNS = ("Varnmouth", "Ostrelle", "Kimbaro", "Tressick", "Halvunde", "Zorrano")
_TOPICS = (
    (
        "Doctors in {} mostly treat {}.",
        "What illness do physicians see in {}?",
        "asthma gout anemia",
    ),
    ("Farmers near {} harvest {}.", "Which crop is grown around {}?", "barley lentils flax"),
    ("The ships of {} carry {}.", "What cargo is on the boats from {}?", "timber salt marble"),
    (
        "Children in {} are taught {}.",
        "What do pupils learn at school in {}?",
        "Latin chess weaving",
    ),
    ("The mines of {} yield {}.", "Which metal is dug up in {}?", "copper tin nickel"),
    ("Musicians in {} favour the {}.", "What instrument do bands play in {}?", "oboe banjo cello"),
    ("The forests of {} shelter {}.", "Which animals live in the woods of {}?", "lynxes boars elk"),
    ("Houses in {} are painted {}.", "What colour are the homes of {}?", "yellow violet turquoise"),
    ("Storms strike {} mainly in {}.", "When is the weather bad in {}?", "March August November"),
    (
        "Bakers in {} flavour loaves with {}.",
        "What spice is in the bread of {}?",
        "anise cumin clove",
    ),
)


def made_up_set() -> tuple[list[Document], list[Question]]:
    chooser = random.Random(0)
    documents, questions = [], []
    for town in _TOWNS:
        for n, (fact, question, answers) in enumerate(_TOPICS):
            id_, answer = f"{town}-{n}", chooser.choice(answers.split())
            year = f"This was first recorded in {chooser.randrange(1500, 1900)}."
            documents.append(Document(f"{fact.format(town, answer)} {year}", id_))
            questions.append(Question(id_, question.format(town), {id_: 1}, [answer]))
    return documents, questions
