import pytest

from shepherd.examples import FOLDER
from shepherd.runner import BadInput, try_model

# Model-written, like the samples, and not among them.
HELD_OUT = {
    "English": [
        "The dog sleeps under the table.",
        "Can I open a bank account here?",
        "Our neighbours sold their car last week.",
        "Summer is a nice season.",
        "I need a room for two nights.",
        "She never drinks coffee after dinner.",
    ],
    "German": [
        "Der Hund schläft unter dem Tisch.",
        "Kann ich hier ein Konto eröffnen?",
        "Unsere Nachbarn haben ihr Auto verkauft.",
        "Der Sommer ist eine schöne Jahreszeit.",
        "Ich brauche ein Zimmer für zwei Nächte.",
        "Sie trinkt abends nie Kaffee.",
    ],
    "French": [
        "Le chien dort sous la table.",
        "Puis-je ouvrir un compte ici ?",
        "Nos voisins ont vendu leur voiture.",
        "L'été est une belle saison.",
        "Il me faut une chambre pour deux nuits.",
        "Elle ne boit jamais de café le soir.",
    ],
    "Spanish": [
        "El perro duerme debajo de la mesa.",
        "¿Puedo abrir una cuenta aquí?",
        "Nuestros vecinos vendieron su coche.",
        "El verano es una estación bonita.",
        "Necesito una habitación para dos noches.",
        "Ella nunca bebe café después de cenar.",
    ],
    "Italian": [
        "Il cane dorme sotto il tavolo.",
        "Posso aprire un conto qui?",
        "I nostri vicini hanno venduto la macchina.",
        "L'estate è una bella stagione.",
        "Mi serve una camera per due notti.",
        "Lei non beve mai il caffè dopo cena.",
    ],
    "Czech": [
        "Pes spí pod stolem.",
        "Mohu si tady založit účet?",
        "Naši sousedé prodali auto.",
        "Léto je krásné období.",
        "Potřebuji pokoj na dvě noci.",
        "Po večeři nikdy nepije kávu.",
    ],
}


def identify(version, text):
    return try_model(FOLDER / "language" / version, {"input": text}).json()


def accuracy(version):
    marks = [
        identify(version, text)["language"] == name for name, texts in HELD_OUT.items() for text in texts
    ]
    return sum(marks) / len(marks)


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("language", HELD_OUT)
def test_paragraph_is_identified_with_confidence(version, language):
    result = identify(version, " ".join(HELD_OUT[language]))
    assert result == {"language": language, "confidence": pytest.approx(1, abs=0.1)}


def test_version_2_is_better_on_short_sentences():
    first, second = accuracy("1"), accuracy("2")
    assert second >= 0.9
    assert 0.6 <= first < second - 0.05


@pytest.mark.parametrize("version", ["1", "2"])
def test_unknown_script_gets_only_the_confidence_of_a_guess(version):
    assert identify(version, "羊が一匹")["confidence"] == round(1 / len(HELD_OUT), 2)


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("text", ["", "12 + 30 = 42_!"])
def test_text_without_letters_is_bad_input(version, text):
    with pytest.raises(BadInput, match="no letters"):
        identify(version, text)
