# A search service: THREADS interpreters, in parallel, split texts into words and index them.
use strict;
use warnings;
use threads;

my $TEXTS = 800;
my $thread_count = shift;
my $texts_a_segment = 1 + int(200 / $thread_count);

sub serve {
    my ($thread) = @_;
    my ($total, $indexed, %postings) = (0, 0);
    for (my $id = $thread; $id < $TEXTS; $id += $thread_count) {
        my $text = '';
        $text .= 'w' x ($_ % 23) . ($id * $_ % 4001) . ' ' for 1 .. 50 + $id % 150;
        my $position = 0;
        push @{$postings{$_}}, [$id, "$_\@" . $position++] for split ' ', $text;
        next if ++$indexed % $texts_a_segment;
        $total += keys %postings;
        %postings = ();
    }
    return $total;
}

my @others = map { scalar threads->create({scalar => 1}, \&serve, $_) } 1 .. $thread_count - 1;
my $total = serve(0);
$total += $_->join for @others;
print "$total\n";
