"""The flags that `train`, `generate` and `data` share. Each overrides a guess; none is usually needed."""

from pydantic import Field, field_validator

from bodeb.support.settings import Settings


class CorpusOptions(Settings):
    """How to read a corpus, and which of its turns to predict."""

    speaker: str | None = None
    """Predict only this speaker's turns: a name, `assistant`, `first` or `second`."""
    exclude_leaks: bool | None = None
    """Held-out replies that are also in train, after the same turn, are not scored. `--no-exclude-leaks` scores
    the split as it was published."""
    resplit: bool = False
    """Ignore the corpus's own splits, and divide it 90/5/5."""
    scene_turns: int | None = Field(default=None, ge=0)
    """Cut conversations into scenes of this many turns; 0 never cuts, even at a long silence."""
    detokenize: bool | None = None
    """Close up tokenised text, such as `don ' t go .` By default only DailyDialog is."""
    mask_private: bool | None = None
    """Card numbers, secrets, e-mail addresses and phone numbers are masked, apart from the bot's own addresses
    and numbers. `--mask-private` masks those too, and `--no-mask-private` nothing."""
    format: str | None = None
    """Such as json, table, transcript, whatsapp, subtitles or lines. An unknown name lists them all."""
    encoding: str | None = None
    """The files' encoding, such as cp1250, if it is detected wrongly."""
    delimiter: str | None = None
    """The character between a table's cells, or `tab`."""
    sheet: str | None = None
    """The one sheet of a workbook to read."""
    columns: str | None = None
    """Names for the columns of a table that has no header, such as `speaker,text` or `prompt,response`."""
    text_column: str | None = None
    """The column or JSON key that holds a turn, or a whole conversation."""
    speaker_column: str | None = None
    """The column or JSON key that says who speaks."""
    conversation_column: str | None = None
    """The column that rows of one conversation share; several joined by commas; or `none`."""
    prompt_column: str | None = None
    """The first column of prompt and response pairs."""
    response_column: str | None = None
    """The second column of prompt and response pairs."""

    @property
    def delimiters(self) -> str:
        return self.delimiter or ",\t;|"

    @property
    def flagged_columns(self) -> tuple[str | None, ...]:
        return self.text_column, self.speaker_column, self.prompt_column, self.response_column

    @property
    def names_columns(self) -> bool:
        return any((*self.flagged_columns, self.conversation_column, self.columns))

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError("not an encoding that Python knows; try utf-8, cp1251 or gb18030") from None
        return name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError("give one character other than a quote, or `tab`")
        return delimiter

    @field_validator("scene_turns")
    @classmethod
    def _holds_a_reply(cls, turns: int | None) -> int | None:
        if turns == 1:
            raise ValueError("a scene needs at least 2 turns")
        return turns
