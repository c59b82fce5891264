import java.lang.reflect.Field;
import sun.misc.Unsafe;

/** A JVM relies on SIGSEGV for null checks and stack overflows, and reports its own crashes. */
public class Faults {
    static int lengthOf(int[] array) {
        return array.length;
    }

    static int recurse(int depth) {
        return recurse(depth + 1) + 1;
    }

    static void survive() {
        int[] array = new int[1];
        int caught = 0;
        // Only compiled code leaves the null check to the processor, so the null comes late.
        for (int i = 1; i <= 5_000_000; i++) {
            try {
                lengthOf(i % 1_000_000 == 0 ? null : array);
            } catch (NullPointerException expected) {
                caught++;
            }
        }
        try {
            recurse(0);
        } catch (StackOverflowError expected) {
            caught++;
        }
        System.out.println("caught " + caught);
    }

    public static void main(String[] arguments) throws Exception {
        Field field = Unsafe.class.getDeclaredField("theUnsafe");
        field.setAccessible(true);
        Unsafe unsafe = (Unsafe) field.get(null);
        survive();
        if (arguments[0].equals("crash")) {
            unsafe.putLong(64, 1);
        }
        for (int i = 0; arguments[0].equals("stale") && i < 1_000_000; i++) {
            long block = unsafe.allocateMemory(104);
            unsafe.freeMemory(block);
            unsafe.putLong(block + 64, 1);
        }
    }
}
