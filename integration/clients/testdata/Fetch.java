import java.net.URI;

/** Prints the body of http://HOST/, or of a URL. */
public class Fetch {
    public static void main(String[] args) throws Exception {
        String url = args[0].contains("://") ? args[0] : "http://" + args[0] + "/";
        URI.create(url).toURL().openStream().transferTo(System.out);
    }
}
