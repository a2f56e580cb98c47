"""The words with which people ask, greet and refer back. They say nothing of the subject."""

import regex

from hfystore.retrieval.terms import Word, find_words


def _folded(words: str) -> frozenset[str]:
    return frozenset(word.folded for word in find_words(words))


# Rare in documents, so frequency alone would make them the weightiest words of a question.
_ASKING = _folded("""
    what which who whom whose when where why how many much do does did is are was were can could
    should would i me my we our you tell please it its they them their he him his she her that this
    whats hows wheres dont im am
    qué cuál cuáles quién quiénes cuándo dónde cómo cuánto cuánta cuántos cuántas
    quel quelle quels quelles quoi combien pourquoi welche welcher welches wer wie wo wann warum
    quale quali chi quanto quanti perché qual quais quem onde wat welke wanneer waar hoe hoeveel
    что кто где когда как какой какая какое какие сколько почему зачем ли
    τι ποιος ποια ποιο πού πότε πώς πόσο πόσα γιατί क्या कौन कहाँ कब कैसे कितना कितने कितनी क्यों
    ما ماذا متى أين كيف كم لماذا هل 언제 어디 어디서 누가 무엇 어떻게 몇 什 么 哪 谁 吗 呢 几 怎
""")
_JOINING = _folded("""
    a an the of to in on at for from by with about and or but if so as be been has have had get got
    there here then than also else more not no yes will any some these those s t us your called
""")
_COURTESIES = _folded("""
    hi hello hey hiya howdy greetings morning afternoon evening night thanks thank thx cheers bye
    goodbye ok okay great cool nice perfect awesome sorry hola gracias adiós buenos buenas bonjour
    bonsoir salut merci hallo danke tschüss ciao grazie olá obrigado obrigada привет спасибо
    здравствуйте 好 谢 见
""")
_AROUND_COURTESIES = _folded("""
    good there you very so much a lot all again that s is was it how are for the your help helps
    answer got see muchas días tardes noches beaucoup schön 你 您 再
""")
_ASKS = regex.compile(r"\bhow much|\b(?:a|the|all|it) (?:night|morning|afternoon|evening)", regex.I)
_GOT_IT = regex.compile(r"\W*(?:how are you|got it|see you)\W*", regex.IGNORECASE)


def is_asking(word: Word, text: str) -> bool:
    """WHO, IT and HER2 are names, unless the whole text is in capitals."""
    if word.folded not in _ASKING:
        return False
    spelled, has_number = text[word.start : word.end], text[word.end : word.end + 1].isdigit()
    return not (has_number or (len(spelled) > 1 and spelled.isupper() and not text.isupper()))


def subject_words(text: str) -> list[Word]:
    return [w for w in find_words(text) if not (is_asking(w, text) or w.folded in _JOINING)]


def is_small_talk(text: str) -> bool:
    """A greeting or thanks, and nothing else.

    >>> is_small_talk("Thanks a lot!"), is_small_talk("Hi, when is dinner?")
    (True, False)
    """
    words = {word.folded for word in find_words(text)}
    is_courtesy = bool(words & _COURTESIES) and words <= _COURTESIES | _AROUND_COURTESIES
    return (is_courtesy and not _ASKS.search(text)) or bool(_GOT_IT.fullmatch(text))
