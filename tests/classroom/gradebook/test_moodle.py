import pytest

from warplab.classroom.gradebook.filling import fill_gradebook
from warplab.classroom.gradebook.layout import read_gradebook, read_roster, scaled
from warplab.classroom.gradebook.matching import with_lateness
from warplab.classroom.records import Submission
from warplab.classroom.sheets.reading import SheetError

# In each: on time with an extension, late, late and locked, and overdue with nothing handed in.
WORKSHEETS = {
    "en": """\
Identifier,Full name,Status,Grade,Maximum grade,Grade can be changed,Feedback comments
Participant 1,A A,Submitted for grading - Extension granted until: 5 May,,10.00,Yes,
Participant 2,B B,Submitted for grading - 2 hours 5 mins late,,10.00,Yes,
Participant 3,C C,Submitted for grading - 1 day late - Graded,,10.00,No,
Participant 4,D D,No submission - Assignment is overdue by: 3 days,,10.00,Yes,
""",
    "de": """\
ID,Vollständiger Name,Status,Bewertung,Bestwertung,Bewertung kann geändert werden,\
Feedback als Kommentar
Teilnehmer/in1,A A,Zur Bewertung abgegeben - Verlängertes Abgabeende bis: 5. Mai,,10.00,Ja,
Teilnehmer/in2,B B,Zur Bewertung abgegeben - 2 Stunden zu spät,,10.00,Ja,
Teilnehmer/in3,C C,Zur Bewertung abgegeben - 1 Tag zu spät - Bewertet,,10.00,Nein,
Teilnehmer/in4,D D,Keine Abgabe - Abgabeende überschritten seit: 3 Tage,,10.00,Ja,
""",
    "fr": """\
Identifiant,Nom complet,Statut,Note,Note maximale,La note peut être modifiée,\
Feedback par commentaires
Participant1,A A,Remis pour évaluation - Prolongation accordée jusqu'au : 5 mai,,10.00,Oui,
Participant2,B B,Remis pour évaluation - En retard de 2 heures,,10.00,Oui,
Participant3,C C,Remis pour évaluation - En retard de 1 jour - Noté,,10.00,Non,
Participant4,D D,Pas de travail remis - Le devoir est en retard de 3 jours,,10.00,Oui,
""",
    "es": """\
Identificador,Nombre completo,Estado,Calificación,Calificación máxima,\
La calificación puede ser cambiada,Comentarios de retroalimentación
Participante1,A A,Enviado para calificar - Plazo ampliado hasta: 5 de mayo,,10.00,Sí,
Participante2,B B,Enviado para calificar - 2 horas después,,10.00,Sí,
Participante3,C C,Enviado para calificar - 1 día después - Calificado,,10.00,No,
Participante4,D D,Sin entrega - La Tarea está retrasada por: 3 días,,10.00,Sí,
""",
}
WORK = [
    Submission(name, "file", identifiers={"moodle": str(number), "name": name})
    for number, name in enumerate(["A A", "B B", "C C", "D D"], 1)
]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "export.csv").write_text(text, encoding)
        return read_gradebook(tmp_path / "export.csv", "Lab 7", encoding=encoding)

    return read


def filled(gradebook, comment):
    copy, comments = gradebook.sheet.path.with_name("copy.csv"), {w.student: comment for w in WORK}
    fill_gradebook(gradebook, [(work, 8) for work in WORK], 10, copy, comments)
    return copy.read_text(gradebook.sheet.encoding)


@pytest.mark.parametrize("language", WORKSHEETS)
def test_a_worksheet_tells_who_is_late_and_who_is_locked(read, language):
    gradebook = read(WORKSHEETS[language])
    for roster in gradebook.roster, read_roster(gradebook.sheet.path):
        assert [work.is_late for work in with_lateness(roster, WORK)] == [False, True, True, False]
    rows = [line.split(",") for line in filled(gradebook, "Good").splitlines()[1:]]
    done = ("8.00", "[Grading: Good]")
    assert [(row[3], row[6]) for row in rows] == [done, done, ("", ""), done]


@pytest.mark.parametrize(
    ("names", "kinds"),
    [
        ("First name,Last name", ("Real", "Percentage", "Letter", "Feedback")),
        ("Vorname,Nachname", ("Punkte", "Prozentsatz", "Note", "Feedback")),
        ("Prénom,Nom de famille", ("Brut", "Pourcentage", "Lettre", "Feedback")),
        ("Nombre,Apellido(s)", ("Real", "Porcentaje", "Letra", "Retroalimentación")),
    ],
)
def test_a_gradebook_export_needs_its_maximum(read, names, kinds):
    headings = ",".join(f"X: Lab {lab} ({kind})" for lab in (7, 8) for kind in kinds)
    gradebook = read(f"{names},{headings}\nA,A,-,-,-,,-,-,-,\n")
    with pytest.raises(SheetError, match="--gradebook-max"):
        scaled(gradebook, 10, maximum=None)
    copy = filled(scaled(gradebook, 10, maximum=100), "Good")
    assert copy.splitlines()[1] == "A,A,80.00,-,-,[Grading: Good],-,-,-,"


def test_a_maximum_that_the_export_denies_is_refused(read):
    gradebook = read(WORKSHEETS["en"])
    assert scaled(gradebook, 10, maximum=None) == scaled(gradebook, 10, maximum=10) == gradebook
    with pytest.raises(SheetError, match="10 points, not the 100"):
        scaled(gradebook, 10, maximum=100)


def test_a_comment_stays_text_and_replaces_only_its_own_forerunner(read):
    export = WORKSHEETS["en"].replace("Yes,\n", "Yes,See me [soon].\n", 1)
    first = filled(read(export, "cp1252"), "a[i] <b> π\nnext")
    assert ",See me [soon]. [Grading: a&#91;i&#93; &lt;b&gt; &#960;<br>next]\n" in first
    assert ",See me [soon]. [Grading: New]\n" in filled(read(first), "New")
