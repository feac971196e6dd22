"""A durable subscription gathers messages while its subscriber is away."""

from common import connect
from proton import Message
from proton.reactor import DurableSubscription
from proton.utils import BlockingConnection, BlockingReceiver


def subscribe(connection: BlockingConnection) -> BlockingReceiver:
    # The container id and the link's name together identify the subscription.
    return connection.create_receiver("/prices/>", name="prices", options=DurableSubscription())


subscriber = connect("shop")
subscribe(subscriber)
# Closing a BlockingConnection leaves its links unclosed, so the subscription stays.
subscriber.close()

publisher = connect("market")
publisher.create_sender("/prices/tea").send(Message(body="tea costs 3", durable=True))
publisher.close()

subscriber = connect("shop")
receiver = subscribe(subscriber)
print("while away:", receiver.receive().body)
receiver.accept()
# Closing the link unsubscribes.
receiver.close()
subscriber.close()
