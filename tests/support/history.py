"""What every provider demands of a history."""


def assert_valid(messages):
    """Takes a request's messages or a session's."""
    roles = [message.role for message in messages]
    assert "system" not in roles[1:]
    ids = [call.id for message in messages for call in message.calls]
    assert len(ids) == len(set(ids))
    expected = []
    for message in messages:
        if message.role == "tool":
            assert expected and message.call_id == expected.pop(0)
        else:
            assert not expected
            expected = [call.id for call in message.calls]
    assert not expected


def text_of(request):
    return "\n".join(message.content for message in request.messages)
