"""A queue keeps each message until one consumer has accepted it."""

from common import connect
from proton import Message

connection = connect("work-queue")

sender = connection.create_sender("queue://jobs")
for number in range(3):
    # This returns once the broker has accepted the message, and so has it on disk.
    sender.send(Message(body=f"job {number}", durable=True))

receiver = connection.create_receiver("queue://jobs", credit=10)
for _ in range(3):
    print("did", receiver.receive().body)
    receiver.accept()

connection.close()
