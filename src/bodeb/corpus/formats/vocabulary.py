"""What real files call their columns and keys, as `column_key`s, the likeliest first."""

import re


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


COLLECTIONS = _words("conversations dialogues dialogs chats")
"""One conversation's turns in ShareGPT, and a list of conversations elsewhere."""
WRAPPERS = (*COLLECTIONS, *_words("data rows records items pairs"))
CONVERSATION = _words(
    "messages conversations dialogues dialogs chats conversation turns dialog dialogue utterances chat transcript "
    "log lines thread contents chosen comments"
)
TEXT = _words(
    "text content utterance line dialogue dialog message value sentence spokenwords characterwords linetext "
    "playerline quote speech plainbody bodytext body msg said says words transcript lines sentences "
    "utterances parts comment texto texte testo tekst réplique replique mensaje nachricht текст реплика 文本 内容 台词"
)
SPEAKER = _words(
    "speaker role character from speakername charactername rawcharactertext char author sender sendername name person "
    "player speakers who actor agent participant username user nick personscene speakerid authorid senderid userid "
    "hablante personaje personnage locuteur sprecher nombre nom персонаж 说话人 角色"
)
PROMPT = _words(
    "prompt instruction question query input user human context request source src post history message "
    "text utterance usermessage userinput inputtext inputs questions prompts questiontext customer q"
)
RESPONSE = _words(
    "reference response completion output answer reply assistant bot chatbot gpt ai target tgt chosen "
    "responsechosen chosenresponse "
    "botresponse assistantresponse outputtext targettext responsetext answertext responses answers outputs "
    "targets positiveresponses a correctanswer correctanswers acceptableanswers groundtruthutterance"
)
CHOSEN = _words("chosen responsechosen chosenresponse")
PASSAGE = _words("context story passage paragraph article document")
"""Not SciQ's `support`, which is written to give the answer away."""
ANSWERS = _words("answers answer acceptableanswers correctanswers correctanswer")
SYSTEM = _words("system systemprompt systemmessage systeminstruction persona personality")
SPLIT = _words("split set subset partition")
ORDER = _words(
    "utteranceidx turn turnid turnidx turnindex turnnumber turnno turnnum utteranceid utteranceindex "
    "messageindex messageorder position order seq sequence"
)
TIME = _words(
    "timestamp timestampms createdat createtime createdtime created createdon createddate sentat sentdate senttime "
    "datesent messagedate messagetime datetime date ts time"
)
PARENT = _words("parentid replyto inreplyto inresponsetotweetid inreplytostatusid replytoid replytomessageid")
MESSAGE_ID = _words("messageid id utteranceid tweetid commentid")

_NUMBERED = "(?:id|idx|index|no|nr|num|number|name|title|key|uuid|guid|ref)?"
CONVERSATION_ID = re.compile(
    f"(?:conversation|conv|convo|dialogue|dialog|dial|chat|session|chatsession|thread|messagetree|ticket){_NUMBERED}"
)
GROUPING = re.compile(
    r"(?!.*(?:agent|assignee|parent|reply|line))(?:\w+(?:id|no|number|ref|key|identifier)|channel|room|case|address|contact\w*|phone)"
)
"""Another name for a conversation's id, if its values bear that out."""
SCRIPT_PART = re.compile(
    f"(?:season|series|episode|ep|scene|movie|film|play|chapter|book|show|folder){_NUMBERED}"
)
