import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Publishes lines of topic, key and value, separated by tabs, to the broker that its argument names. */
public class Publisher {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "compression.type", "lz4");
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            var deliveries = new ArrayList<Future<?>>();
            input.lines()
                .map(line -> line.split("\t", 3))
                .forEach(parts -> deliveries.add(producer.send(new ProducerRecord<>(parts[0], parts[1], parts[2]))));
            for (var delivery : deliveries) {
                delivery.get();
            }
        }
    }
}
