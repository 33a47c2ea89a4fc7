import java.net.URI;

/** Prints the body of http://HOST/. */
public class Fetch {
    public static void main(String[] args) throws Exception {
        URI.create("http://" + args[0] + "/").toURL().openStream().transferTo(System.out);
    }
}
