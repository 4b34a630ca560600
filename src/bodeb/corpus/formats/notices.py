"""What each app writes into a chat by itself, where it looks like a message. `You` stands for the sender's name."""

import re

WHATSAPP_MEDIA = re.compile(
    r"<[^\W\d][^<>]*\s[^<>]*>|<[^\0-\x7f]+>|null|\w+: https://maps\.google\.com\S+"
    r"|.*\.(?:jpe?g|png|webp|mp[34]|m4a|opus|pdf|vcf|docx?|xlsx?|zip) (?:\([^()]+\)|•.*)"
    r"|(?:image|video|audio|sticker|GIF|document) omitted"
)
WHATSAPP = re.compile(
    r"(?s)(?:This message was deleted|You deleted this message|Missed (?:group )?(?:voice|video) call"
    r"|Messages (?:and calls|to this \w+) are .*end-to-end.*"
    r"|Waiting for this message|live location shared|POLL:.*|Se eliminó este mensaje|Eliminaste este mensaje"
    r"|Este mensaje fue eliminado|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht"
    r"|Ce message a été supprimé|Vous avez supprimé ce message|Mensagem apagada|E\w+ mensagem foi apagada"
    r"|Você apagou e\w+ mensagem|Questo messaggio è stato eliminato|Hai eliminato questo messaggio"
    r"|Dit bericht is verwijderd|U hebt dit bericht verwijderd|Данное сообщение удалено|Вы удалили данное сообщение"
    r"|Pesan ini (?:telah )?dihapus|Bu mesaj silindi|Llamada perdida|Verpasster \w+anruf|Chamada de \w+ perdida)\.?"
)
LINE_MEDIA = re.compile(r"\[[^\[\]]{1,20}\]|☎.*")
LINE = re.compile(
    r"(?s)\[\[[^\[\]]+\].*\]|\[(?:Location|Poll[\w ]*|Notes?|Albums?|Contact|Event|File"
    r"|位置情報|位置訊息|投票\w*|ノート|記事本|アルバム|相簿|連絡先|イベント|ตำแหน่ง[^\]]*|โน้ต|อัลบั้ม)\].*"
    r"|You (?:unsent a message|(?:joined|left) the (?:group|chat)|(?:invited|removed|added) .+ the group.*"
    r"|changed the group(?:'s)? (?:name|profile).*)\.?|Message unsent\.?"
    r"|(?:You\s?(?:さん)?が?)?(?:メッセージの送信を取り消しました|ยกเลิกข้อความ(?:แล้ว)?|您?已收回訊息)。?"
)
DISCORD = re.compile(
    r"(?:Joined the server|Pinned a message|Left the group|Started a (?:call(?: that lasted .+)?|thread.*)"
    r"|(?:Added|Removed) (?:a recipient|.+ the group)|Changed the channel (?:name|icon))\."
    r"|Changed the channel name: .+"
)
SLACK_FILE = re.compile(
    r"(?s)\A<@[^<>]+> (?:uploaded|shared|mentioned) an? \w+: <[^<>]*>(?: and commented: )?"
)
META = re.compile(
    r"(?:(?:You l|L)iked a message|(?:You r|R)eacted \S+ to (?:your|a) message|You are now connected on Messenger"
    r"|Say hi to your new Facebook friend, .+|You created a poll: .+)\W*"
    r"|(?:You (?:(?:sent|shared|unsent|pinned|unpinned) (?:an?|\d+) (?:live |voice )?(?:attachment|photo|video|link"
    r"|sticker|GIF|story|post|reel|message|location|file)s?|waved (?:hello )?(?:at|to) .+|called you"
    r"|(?:started|joined|missed) (?:an?|the|your) (?:(?:(?:video|audio|voice) )?call|video chat)(?: (?:from|with) .+)?"
    r"|named the group .+|(?:left|created|joined|added .+ to|removed .+ from) the group|.*\bvoted? .+ in the poll.*"
    r"|(?:set|changed|cleared) \w+ (?:\w+ )?(?:nickname|theme|photo|emoji|reaction).*)"
    r"|(?:The (?:video|audio) (?:call|chat)|(?:Video|Audio) call) ended|This poll is no longer available)\."
)


def is_notice(notices: re.Pattern[str], text: str, sender: str) -> bool:
    for name in filter(text.startswith, (sender, sender.partition(" ")[0]) if sender else ()):
        if notices.fullmatch(text.replace(name, "You", 1)):
            return True
    return bool(notices.fullmatch(text))
