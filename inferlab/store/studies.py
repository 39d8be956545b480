"""Study folders: `study.json`, beside the status and log of the study's worker."""

from pathlib import Path

from inferlab.agent.folder import JobFolder
from inferlab.core.study import StudyRecord
from inferlab.store import documents

FORMAT = 1


class StudyStore:
    def __init__(self, home: Path) -> None:
        self._studies = home / "studies"

    def folder(self, study_id: str) -> JobFolder:
        return JobFolder(self._studies / study_id)

    def ids(self) -> list[str]:
        """Newest first."""
        return documents.ids(self._studies, "study.json")

    def save(self, record: StudyRecord) -> None:
        documents.write(self._studies / record.id / "study.json", record, FORMAT)

    def get(self, study_id: str) -> StudyRecord:
        return documents.read(self._studies / study_id / "study.json", StudyRecord, FORMAT)
