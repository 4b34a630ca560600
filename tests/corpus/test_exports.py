"""Exports of messengers and chatbots, each holding the same talk among things that nobody said."""

import json
import shutil

import pytest

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.support.errors import BodebError

A, B, C, D = "Is the canal frozen?", "Solid, since Monday.", "Got skates?", "Two pairs."
TALK = [A, B, C, D]
NAMES = ("Ida", "Tom") * 2
NOON = 1_700_000_000


def left_out(source):
    return {entry["reason"].split()[0]: entry["count"] for entry in open_corpus(source).store.report["notes"]}


@pytest.mark.parametrize(
    "stamp",
    [
        "13/01/2025, 20:0{} - ",
        "1/13/25, 8:0{}\u202fPM - ",
        "13/1/2025, 8:0{}\xa0p.\xa0m. - ",
        "13.01.25, 8:0{} abends - ",
        "13.1.2025 klo 20.0{} - ",
        "2025-01-13 20 h 0{} - ",
        "2025. 1. 13. 오후 8:0{} - ",
        "2025/1/13 下午8:0{} - ",
        "١٣\u200f/١\u200f/٢٠٢٥، ٨:٠{} م - ",
        "[13-01-2025 20:0{}:00] ",
        "[20:0{}, 13/01/2025] ",
        "13/01/15 20:0{}:00: ",
    ],
)
def test_whatsapp_in_its_locales(stamp, save, read):
    said = ["Ida: " + A, 'Ida named the group "Ice: yes"', "Tom: " + B, "Ida: " + C, "Tom: " + D]
    [dialogue] = read(save("".join(f"{stamp.format(at)}{text}\n" for at, text in enumerate(said))))
    assert (list(dialogue.turns), dialogue.speakers) == (TALK, NAMES)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("<Medien ausgeschlossen>", None),
        ("<Без медиафайлов>", None),
        ("IMG-20250113-WA0001.jpg (archivo adjunto)", None),
        ("IMG-20250113-WA0001.jpg (file attached)\nLook!", "Look!"),
        ("\u200eimagem ocultada", None),
        ("Look! \u200e<attached: 0001.jpg>", "Look!"),
        ("Ce message a été supprimé", None),
        ("Six. <This message was edited>", "Six."),
        ("<3", "<3"),
        ("example.org (my site)", "example.org (my site)"),
        ("Plan.pdf • \u200e3 pages \u200edocument omitted", None),
        ("Bring\nSocks: two\n\nand tea", "Bring Socks: two\n\nand tea"),
    ],
)
def test_whatsapp_placeholders(written, said, save, turns):
    lines = [f"Ida: {A}", f"Tom: {B}", f"+44 7700 900123: {written}"]
    path = save("".join(f"13/01/2025, 20:00 - {line}\n" for line in lines))
    assert turns(path) == [[A, B, said] if said else [A, B]]


def whatsapp(*stamps):
    return "".join(f"{stamp} - {NAMES[at % 2]}: Word {at}\n" for at, stamp in enumerate(stamps))


@pytest.mark.parametrize("day", ["{}/3/25", "3/{}/25", "2025-03-{}"])
def test_silences_end_conversations(day, save, turns):
    short = [f"{day.format(1)}, 21:00", f"{day.format(2)}, 21:00"]
    long = [f"{day.format(5)}, 11:55 AM"] * 10 + [f"{day.format(5)}, 12:05 PM"] * 2
    path = save(whatsapp(*short, *long, *[f"{day.format(5)}, 9:00 PM"] * 4))
    assert list(map(len, turns(path))) == [2, 12, 4]
    assert list(map(len, turns(path, scene_turns=0))) == [18]


def test_line(save, turns):
    text = (
        f"[LINE] Tomとのトーク履歴\n保存日時：2025/01/20 10:00\n\n2025/01/13(月)\n午後8:00\tIda\t{A}\n"
        f'午後8:01\tTom\t[スタンプ]\n午後8:01\t\tTomが参加しました\n午後8:02\tTom\t"Say ""yes""\nagain"\n\n'
        f"2025/01/19(日)\n9:00\tIda\t{C}\n9:01\tIda\t☎ 通話時間 0:12\n9:02\tTom\t{D}\n"
    )
    assert turns(save(text)) == [[A, 'Say "yes"\nagain'], [C, D]]
    assert left_out(save(text)) == {"media": 2, "notices": 1}


def telegram(text, at, **more):
    return {
        "id": at,
        "type": "message",
        "date_unixtime": str(NOON + at),
        "from": NAMES[at % 2],
        "text": text,
        **more,
    }


def test_telegram_accounts_entities_and_late_replies(save, turns):
    entities = ["Got ", {"type": "bold", "text": "skate"}, "s?"]
    one = [telegram(A, 0), telegram("", 2, photo="a.jpg"), telegram(B, 1_000_001, reply_to_message_id=0)]
    other = [telegram("", 0, type="service"), telegram(entities, 2), telegram(D, 3)]
    account = {"about": "", "chats": {"list": [{"id": 1, "messages": one}, {"id": 2, "messages": other}]}}
    path = save(f"```json\n{json.dumps(account, indent=1)}\n```")
    assert turns(path) == [[A, B], [C, D]]
    assert left_out(path) == {"media": 1, "notices": 1}


def test_messenger_in_several_files(save, read):
    def part(*said):
        messages = [
            {"sender_name": who, "timestamp_ms": 1000 * (NOON + at), **rest} for at, who, rest in said
        ]
        return json.dumps({"participants": [], "messages": messages})

    zoe = "Zoë".encode().decode("latin-1")
    save(
        part((4, "Tom", {"content": "Tom sent an attachment."}), (3, "Tom", {"content": B})),
        "in/zoe/message_1.json",
    )
    path = save(part((2, "Tom", {"photos": []}), (1, zoe, {"content": A})), "in/zoe/message_2.json")
    [dialogue] = read(path.parents[1])
    assert (dialogue.turns, dialogue.speakers) == ((A, B), ("Zoë", "Tom"))


@pytest.mark.parametrize(
    ("spoken", "pinned", "name"), [("Default", "ChannelPinnedMessage", "name"), (0, 6, "username")]
)
def test_discord_from_the_exporter_or_the_api(spoken, pinned, name, save, turns):
    said = [(spoken, A), (spoken, B), (pinned, "Pinned a message.")]
    messages = [
        {
            "id": at,
            "type": kind,
            "timestamp": f"2025-01-13T20:0{at}:00Z",
            "content": text,
            "author": {name: NAMES[at]},
        }
        for at, (kind, text) in enumerate(said)
    ]
    assert turns(save(json.dumps({"messages": messages} if spoken else messages[::-1]))) == [[A, B]]


@pytest.mark.parametrize(
    ("header", "entry"),
    [
        (
            "=" * 62 + "\nGuild: Rink\nChannel: general\n" + "=" * 62 + "\n\n",
            "[{0}] {1}\n{2}\n\n{{Reactions}}\nok\n\n\n",
        ),
        ("AuthorID,Author,Date,Content,Attachments,Reactions\n", '"1","{1}","{0}","{2}","",""\n'),
    ],
)
def test_discord_as_text_or_csv(header, entry, save, turns):
    said = zip(
        (12, 12, 12, 20, 20),
        ("Ida", "Tom", "Jo", "Ida", "Tom"),
        (A, B, "Joined the server.", C, D),
        strict=True,
    )
    text = "".join(entry.format(f"1/{day}/2025 9:10 AM", who, words) for day, who, words in said)
    assert turns(save(header + text)) == [[A, B], [C, D]]


def test_slack_threads_names_and_markup(save, read, caplog):
    def said(user, text, at, **more):
        return {"type": "message", "user": user, "text": text, "ts": f"{NOON + at}.0001", **more}

    thread = {"thread_ts": f"{NOON}.0001"}
    link = "<@U1> see <https://example.org|this> &amp; go"
    first = [
        said("U1", A, 0, **thread),
        said("U2", "joined", 1, subtype="channel_join"),
        said("U1", C, 2),
        said("U2", link, 3),
    ]
    save(json.dumps(first), "export/dev/2023-11-14.json")
    save(json.dumps([said("U2", B, 500_000, **thread)]), "export/dev/2023-11-20.json")
    save('[{"id": "C1", "name": "dev"}]', "export/channels.json")
    users = [{"id": f"U{at + 1}", "name": "x", "profile": {"real_name": NAMES[at]}} for at in range(2)]
    folder = save(json.dumps(users), "export/users.json").parent
    assert [(one.turns, one.speakers) for one in read(folder)] == [
        ((A, B), NAMES[:2]),
        ((C, "@Ida see this & go"), NAMES[:2]),
    ]
    assert "train" in open_corpus(folder).splits and "skipped" not in caplog.text


@pytest.mark.parametrize("more", [{"type": "chat"}, {"type": "message", "conversation_id": 1}])
def test_a_log_of_ones_own_is_not_taken_for_a_messengers(more, save, turns):
    rows = [{"from": who, "date": NOON * at, "text": TALK[at], **more} for at, who in enumerate(NAMES)]
    assert turns(save(json.dumps(rows))) == [TALK]


def test_a_web_page_is_refused(save):
    with pytest.raises(BodebError, match="choosing JSON"):
        open_corpus(save("<!DOCTYPE html>\n<style>\nmargin: 0;\ncolor: red;\nmargin: 1px;\n</style>"))


def test_sillytavern(save, turns):
    said = [
        {"name": who, "is_user": who == "Ida", "mes": text, "swipes": ["No."]}
        for who, text in zip(NAMES, TALK, strict=True)
    ]
    records = [{"user_name": "Ida", "chat_metadata": {}}, *said, {**said[0], "is_system": True}]
    assert turns(save("\n".join(map(json.dumps, records)))) == [TALK]


def test_chatgpt_follows_the_branch_that_was_kept(turns):
    def node(parent, role, text, kind="text", recipient="all"):
        content = {"content_type": kind, "parts": [text]}
        return {
            "parent": parent,
            "message": {"author": {"role": role}, "content": content, "recipient": recipient},
        }

    mapping = {
        "root": {"parent": None, "message": None},
        "a": node("root", "user", A),
        "thought": node("a", "assistant", "Hmm.", "thoughts"),
        "call": node("thought", "assistant", "search(ice)", recipient="web"),
        "result": node("call", "tool", "-8 C"),
        "b": node("result", "assistant", B + " \ue200cite\ue202turn0search1\ue201"),
        "regenerated": node("a", "assistant", "No idea."),
    }
    export = [{"title": "Ice", "mapping": mapping, "current_node": "b"}]
    assert turns(export) == [[A, B]]
    assert left_out(export) == {"rejected": 1, "reasoning": 1, "tool": 2}


def test_claude(turns):
    parts = [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": B}]
    messages = [
        {"uuid": "a", "sender": "human", "text": A},
        {"uuid": "retried", "parent_message_uuid": "a", "sender": "assistant", "text": "No idea."},
        {
            "uuid": "b",
            "parent_message_uuid": "a",
            "sender": "assistant",
            "text": f"Hmm. {B}",
            "content": parts,
        },
    ]
    assert turns([{"uuid": "c", "chat_messages": messages}]) == [[A, B]]


def test_open_assistant_scores_a_shared_turn_once(read):
    def node(role, text, *replies):
        return {"role": role, "text": text, "replies": replies}

    tree = node("prompter", A, node("assistant", B, node("prompter", C), node("prompter", D)))
    found = read([{"message_tree_id": "t", "prompt": tree}])
    assert [(one.turns, one.replies) for one in found] == [((A, B, C), (1, 2)), ((A, B, D), (2,))]


def test_a_reading_that_drops_most_of_the_text_needs_the_flag_that_is_advised(save, turns):
    path = save(f"Ida: {A}\nTom: {B}\nIda: {C}\n\n" + "A paragraph that nobody says. " * 9)
    with pytest.raises(BodebError, match=r"dropped: lines with no speaker.*--format transcript"):
        open_corpus(path)
    assert turns(path, format="transcript") == [[A, B, C]]


def test_every_opening_says_what_the_file_was_taken_for(save, caplog):
    caplog.set_level("INFO", "bodeb")
    path = save(whatsapp("1/3/25, 9:00", "1/3/25, 9:01") + "1/3/25, 9:02 - Ida left\n")
    for options in (None, None, CorpusOptions(format="WhatsApp")):
        open_corpus(path, options)
    assert caplog.messages == [f"Read {path} as whatsapp (utf-8); conversations: 1; notices left out: 1."] * 3


def test_chatgpt_keeps_the_names_that_it_links(turns):
    linked = (
        'Solid, since \ue200entity\ue202["day","Monday","of the week"]\ue201. \ue200cite\ue202turn0\ue201'
    )
    mapping = {
        role: {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": [text]}}}
        for role, parent, text in (("user", None, A), ("assistant", "user", linked))
    }
    assert turns([{"title": "Ice", "mapping": mapping}]) == [[A, B]]


def test_claude_with_a_gap_among_its_messages(turns):
    messages = [None, {"sender": "human", "text": A}, {"sender": "assistant", "text": B}]
    assert turns([{"uuid": "c", "chat_messages": messages}]) == [[A, B]]


def test_slack_apps_and_renamed_channels_are_not_people(save, read):
    said = [
        {"user": "U1", "text": A, "user_profile": {"real_name": "Ida"}},
        {"user": "U9", "text": "Build passed.", "bot_id": "B1"},
        {"user": "U2", "text": B, "user_profile": {"real_name": "Tom"}},
        {"user": "U2", "text": "renamed the channel", "subtype": "channel_name", "name": "ice"},
    ]
    messages = [{"type": "message", "ts": str(NOON + at), **each} for at, each in enumerate(said)]
    assert [(one.turns, one.speakers) for one in read(save(json.dumps(messages)))] == [((A, B), NAMES[:2])]


@pytest.mark.parametrize(
    "notice",
    [
        "Tom\t[[Poll] Which rink?]",
        "Tom\t[Location] North Lock\nhttps://example.org/map",
        "Tom\tTom unsent a message.",
        "Tom\tTomがメッセージの送信を取り消しました",
        "Tom\t[位置情報] 運河",
    ],
)
def test_lines_notices_are_not_speech(notice, save, turns):
    text = f"[LINE] Chat\n\nMon, 1/13/2025\n9:00\tIda\t{A}\n9:01\t{notice}\n9:02\tTom\t[sadly] {B}\n"
    assert turns(save(text)) == [[A, f"[sadly] {B}"]]


@pytest.mark.parametrize(
    "notice",
    [
        "Tom created a poll: Which rink?",
        'Tom Roe voted for "North" in the poll.',
        "Tom missed your call.",
        "The video chat ended.",
        "Tom sent 3 photos.",
        "Tom reacted 👍 to your message ",
    ],
)
def test_metas_notices_are_not_speech(notice, save, turns):
    said = enumerate([("Ida", A), ("Tom Roe", notice), ("Tom Roe", B)], NOON)
    messages = [{"sender_name": who, "timestamp_ms": 1000 * at, "content": text} for at, (who, text) in said]
    assert turns(save(json.dumps({"messages": messages}))) == [[A, B]]


def test_slacks_words_for_an_upload_are_left_out_and_its_comment_is_kept(save, turns):
    upload = "<@U2|tom> uploaded a file: <https://example.org/ice.png|Ice>"
    said = enumerate([("U1", A), ("U2", upload), ("U2", f"{upload} and commented: {B}")], NOON)
    messages = [
        {"type": "message", "subtype": "file_share", "ts": at, "user": who, "text": text}
        for at, (who, text) in said
    ]
    assert turns(save(json.dumps(messages))) == [[A, B]]


@pytest.mark.parametrize(
    "stamp",
    [
        "{}.01.2025 21:10",
        "2025. 1. {}. 오후 9:10",
        "2025/1/{} 下午9:10",
        "{}. 1. 2025 21:10",
        "{}-Jan-25 09:10 PM",
    ],
)
def test_discords_text_in_its_locales_without_forwards_or_notices(stamp, save, turns):
    forwarded = "\n{Forwarded Message}\nBuy skates now!\nOriginally sent: earlier"
    said = [
        (12, "Ida", A),
        (12, "Tom", forwarded),
        (12, "Tom", B),
        (12, "Ida", "Changed the channel name: ice"),
    ]
    entries = (
        f"[{stamp.format(day)}] {who}\n{text}\n\n"
        for day, who, text in [*said, (20, "Ida", C), (20, "Tom", D)]
    )
    assert turns(save("=" * 62 + "\nGuild: Rink\n" + "=" * 62 + "\n\n" + "".join(entries))) == [
        [A, B],
        [C, D],
    ]


def test_google_ai_studio(read):
    chunks = [
        {"role": "user", "driveImage": {"id": "1"}},
        {"role": "user", "text": A},
        {"role": "model", "text": "Check the weather.", "isThought": True},
        {"role": "model", "text": B, "parts": [{"text": "Solid,"}, {"text": " since Monday."}]},
    ]
    [dialogue] = read(
        [{"systemInstruction": {"parts": [{"text": "Be cold."}]}, "chunkedPrompt": {"chunks": chunks}}]
    )
    assert (dialogue.system, dialogue.turns) == ("Be cold.", (A, B))


def test_google_takeout(save, turns):
    def activity(title, html=None):
        answer = {"safeHtmlItem": [{"html": html}]} if html else {}
        return {
            "header": "Gemini Apps",
            "title": title,
            "time": "2025-01-13T10:00:00Z",
            "products": [],
            **answer,
        }

    prompts = [
        activity(f"Prompted Quick: {A}", "<p><b>Solid</b> &amp; safe.</p><p>Go.</p>"),
        activity("Gave feedback: Good"),
        activity(f"Eingegebener Prompt: {C}", f"<p>{D}</p>"),
    ]
    chat = [
        {
            "creator": {"name": NAMES[at]},
            "created_date": f"Monday, January 13, 2025 at 9:0{at}:00\u202fAM UTC",
            "topic_id": at,
            "text": TALK[at],
        }
        for at in (1, 0)
    ]
    save(json.dumps(prompts), "all/Takeout/My Activity/Gemini Apps/MyActivity.json")
    save(json.dumps({"messages": chat}), "all/Takeout/Google Chat/Groups/DM 1/messages.json")
    folder = save("Doctor: Rest.\nMe: For how long?\n", "all/Takeout/Keep/note.txt").parents[2]
    assert turns(folder) == [[f"Quick: {A}", "Solid & safe.\n\nGo."], [C, D], [A, B]]


@pytest.mark.parametrize("is_zipped", [True, False])
def test_only_the_chats_of_an_export_are_read(is_zipped, save, turns):
    messages = [{"sender": "human", "text": A}, {"sender": "assistant", "text": B}]
    documents = [{"filename": f"{at}.md", "content": f"My diary, page {at}."} for at in range(2)]
    project = save(json.dumps({"uuid": "p", "docs": documents}), "all/claude/projects/p.json")
    save("Doctor: Rest.\nMe: For how long?\n", "all/claude/attached.txt")
    export = save(
        json.dumps([{"uuid": "c", "chat_messages": messages}]), "all/claude/conversations.json"
    ).parent
    with pytest.raises(BodebError):
        open_corpus(project)
    if is_zipped:
        shutil.make_archive(export, "zip", export)
        shutil.rmtree(export)
    assert sorted(turns(save(f"{C}\t{D}\n", "all/mine.tsv").parent), reverse=True) == [[A, B], [C, D]]
