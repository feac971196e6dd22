"""Each subscriber gets a copy of what matches its pattern, in either dialect."""

from common import connect
from proton import Message

connection = connect("wildcard")

expected = {"/orders/*": 1, "/orders/>": 2, "orders.#": 3}
receivers = {pattern: connection.create_receiver(pattern, credit=10) for pattern in expected}

for topic in ["/orders", "/orders/created/v1", "/orders/created"]:
    connection.create_sender(topic).send(Message(body=topic))

for pattern, receiver in receivers.items():
    for _ in range(expected[pattern]):
        print(pattern, "heard", receiver.receive().body)
        receiver.accept()

connection.close()
