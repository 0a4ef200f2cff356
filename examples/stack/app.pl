# The guest book. A POST adds its body as an entry, and a GET lists the entries.
use strict;
use warnings;
use IO::Socket::INET;
use IPC::Open2;

die "DB_PORT must be a number\n" unless $ENV{DB_PORT} =~ /^\d+$/;
$SIG{PIPE} = 'IGNORE';

# Returns the rows of a statement, in which :'entry' stands for the given text; or undef if it fails.
sub query {
    my ($sql, $entry) = @_;
    my $pid = open2(my $rows, my $input, qw(psql -XAtqw -h 127.0.0.1 -U book -d postgres -v ON_ERROR_STOP=1),
        '-p', $ENV{DB_PORT}, '-v', "entry=$entry");
    print $input $sql;
    close $input;
    my $text = join '', <$rows>;
    waitpid $pid, 0;
    return $? == 0 ? $text : undef;
}

my $server = IO::Socket::INET->new(LocalAddr => '127.0.0.1:31081', Listen => 64, ReuseAddr => 1) or die "cannot listen: $@\n";
while (my $client = $server->accept) {
    my $head = do { local $/ = "\r\n\r\n"; <$client> } // next;
    my ($length) = $head =~ /^Content-Length: (\d+)/mi;
    read $client, my $body, $length // 0;
    my $rows = query($head =~ /^POST/ ? "INSERT INTO entries (entry) VALUES (:'entry')" : 'SELECT entry FROM entries ORDER BY id', $body);
    print $client defined $rows ? "HTTP/1.0 200 OK\r\n\r\n$ENV{GREETING}\n$rows" : "HTTP/1.0 503 Service Unavailable\r\n\r\n";
}
