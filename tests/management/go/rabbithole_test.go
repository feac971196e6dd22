// The management client rabbit-hole, against a running broker. It decodes into typed structs,
// so each call also checks the types of the answer's fields.
package management

import (
	"net/url"
	"os"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
)

const vhost = "rabbit/hole"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, found, expected T) {
	t.Helper()
	if found != expected {
		t.Fatalf("found %v, expected %v", found, expected)
	}
}

func client(t *testing.T) *rabbithole.Client {
	api := must(rabbithole.NewClient("http://127.0.0.1:"+os.Getenv("HTTP_PORT"), "guest", "guest"))
	must(api.PutVhost(vhost, rabbithole.VhostSettings{Description: "for tests"}))
	t.Cleanup(func() { must(api.DeleteVhost(vhost)) })
	return api
}

func TestTheBrokerDescribesItself(t *testing.T) {
	api := client(t)
	node := must(api.Overview()).Node
	equal(t, must(api.ListNodes())[0].Name, node)
	equal(t, must(api.GetNode(node)).IsRunning, true)
	equal(t, must(api.Whoami()).Name, "guest")
	equal(t, must(api.GetVhost(vhost)).Description, "for tests")
	equal(t, must(api.HealthCheckAlarms()).Status, "ok")
	equal(t, must(api.HealthCheckPortListener(1)).Status, "failed")
	equal(t, len(must(api.ListFeatureFlags())), 0)
}

func TestDefinitions(t *testing.T) {
	api := client(t)
	must(api.DeclareExchange(vhost, "orders", rabbithole.ExchangeSettings{Type: "topic"}))
	must(api.DeclareQueue(vhost, "new", rabbithole.QueueSettings{Durable: true}))
	must(api.DeclareBinding(vhost, rabbithole.BindingInfo{
		Source: "orders", Destination: "new", DestinationType: "queue", RoutingKey: "order.*",
	}))
	definition := rabbithole.PolicyDefinition{"max-length": 5}
	policy := rabbithole.Policy{Pattern: "^new$", ApplyTo: "queues", Definition: definition}
	must(api.PutPolicy(vhost, "short", policy))
	equal(t, must(api.GetExchange(vhost, "orders")).Type, "topic")
	equal(t, must(api.ListQueuesIn(vhost))[0].Policy, "short")
	bindings := must(api.ListExchangeBindingsWithSource(vhost, "orders"))
	equal(t, bindings[0].RoutingKey, "order.*")
	before := len(must(api.ListBindings()))
	must(api.DeleteBinding(vhost, bindings[0]))
	equal(t, len(must(api.ListBindings())), before-1)
}

func TestAClientIsWatchedAndClosed(t *testing.T) {
	api := client(t)
	must(api.PutUser("hole", rabbithole.UserSettings{Password: "secret"}))
	defer api.DeleteUser("hole")
	all := rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"}
	must(api.UpdatePermissionsIn(vhost, "hole", all))
	address := "amqp://hole:secret@127.0.0.1:" + os.Getenv("AMQP_PORT") + "/rabbit%2Fhole"
	connection := must(amqp.Dial(address))
	closed := connection.NotifyClose(make(chan *amqp.Error, 1))
	channel := must(connection.Channel())
	must(channel.QueueDeclare("jobs", true, false, false, false, nil))
	equal(t, channel.Publish("", "jobs", false, false, amqp.Publishing{Body: []byte("job")}), nil)
	<-must(channel.Consume("jobs", "worker", false, false, false, false, nil))

	queue := must(api.GetQueue(vhost, "jobs"))
	equal(t, queue.MessagesUnacknowledged, 1)
	equal(t, queue.MessageStats.Deliver, 1)
	sampled := url.Values{"lengths_age": {"60"}, "lengths_incr": {"5"}}
	equal(t, must(api.ListQueuesWithParametersIn(vhost, sampled))[0].MessagesDetails.Samples[0].Sample, 1)
	consumer := must(api.ListConsumersIn(vhost))[0]
	equal(t, consumer.ConsumerTag, "worker")
	equal(t, must(api.GetChannel(consumer.ChannelDetails.Name)).UnacknowledgedMessageCount, 1)
	name := must(api.ListConnectionsOfUser("hole"))[0].Name
	equal(t, must(api.GetConnection(name)).Vhost, vhost)
	must(api.CloseConnection(name))
	select {
	case reason := <-closed:
		equal(t, reason.Code, amqp.ConnectionForced)
	case <-time.After(time.Minute):
		t.Fatal("the connection stayed open")
	}
}
