"""Our own export, which `import_runs` reads back, with the report's conclusions added."""

import json

from inferlab.core import export
from inferlab.report import answer
from inferlab.report.document import Material


def render(material: Material) -> str:
    comparison = material.comparison
    document = export.document([(subject.run, subject.result) for subject in material.subjects]) | {
        "title": material.title,
        "summary": answer.summary(material),
        "labels": {subject.id: subject.label for subject in material.subjects},
        "comparison": comparison and comparison.model_dump(mode="json"),
        "notes": list(material.notes),
    }
    return json.dumps(document, indent=1) + "\n"
