#include "handover.hpp"

#include <c10/util/Exception.h>

#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>

namespace mtp::torch
{

descriptors::~descriptors()
{
    for (const mtpool_piece &piece : *this)
        close(piece.descriptor);
}

namespace
{

/* ---- The protocol. The client sends a key, and gets one message for each piece. ---- */

struct piece_message {
    std::size_t size;
    std::size_t count; /* of all the pieces */
};

struct socket_handle {
    explicit socket_handle(int opened) : descriptor(opened)
    {
    }

    socket_handle(const socket_handle &) = delete;

    ~socket_handle()
    {
        close(descriptor);
    }

    const int descriptor;
};

struct envelope {
    explicit envelope(piece_message &message) : data{&message, sizeof message}
    {
    }

    iovec data;
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
    msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};
};

int open_socket(int flags = 0)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);
}

sockaddr_un address_of(std::uint64_t server)
{
    sockaddr_un address{AF_UNIX, {}};
    std::snprintf(address.sun_path, sizeof address.sun_path, "/dev/shm/mtpool-%016llx",
                  static_cast<unsigned long long>(server));
    return address;
}

/* Raises the soft limit on file descriptors if necessary. A large tensor may have more pieces than
 * the usual limit of 1,024 allows. */
void allow_descriptors(std::size_t count)
{
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && count > limit.rlim_cur / 4) {
        limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur + count, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* ---- The owner ---- */

struct offered_block {
    mtpool *owner;
    const void *address;
    std::size_t size;
};

/* The maps are never destroyed, because the server's thread keeps running during exit(). */
std::mutex offers_lock;
auto &offers_by_block = *new std::map<const void *, offer>;
auto &blocks_by_key = *new std::map<decltype(offer::key), offered_block>;

/* Exports the block that has this key, or returns nothing. The lock keeps the block from being
 * freed during the export. */
descriptors export_pieces(const decltype(offer::key) &key)
{
    descriptors pieces;
    std::lock_guard locked(offers_lock);
    auto found = blocks_by_key.find(key);
    if (found == blocks_by_key.end())
        return pieces;
    auto [owner, address, size] = found->second;
    std::size_t count = 0;
    std::size_t offset = 0;
    mtpool_export(owner, address, size, nullptr, &count, &offset);
    allow_descriptors(count);
    std::vector<mtpool_piece> exported(count);
    if (mtpool_export(owner, address, size, exported.data(), &count, &offset) == MTPOOL_OK)
        pieces.swap(exported);
    return pieces;
}

void serve_client(int client)
{
    /* A stopped client must not block the other clients indefinitely. */
    const timeval timeout{10, 0};
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    decltype(offer::key) key{};
    if (TEMP_FAILURE_RETRY(recv(client, key.data(), sizeof key, 0)) != sizeof key)
        return;
    const descriptors pieces = export_pieces(key);
    for (const mtpool_piece &piece : pieces) {
        piece_message message{piece.size, pieces.size()};
        envelope sent(message);
        cmsghdr *rights = CMSG_FIRSTHDR(&sent.header);
        rights->cmsg_len = CMSG_LEN(sizeof piece.descriptor);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), &piece.descriptor, sizeof piece.descriptor);
        if (TEMP_FAILURE_RETRY(sendmsg(client, &sent.header, MSG_NOSIGNAL)) < 0)
            return;
    }
}

void serve(int listener)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    for (;;) {
        const socket_handle client(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
        if (client.descriptor >= 0)
            serve_client(client.descriptor);
        else /* for example, out of file descriptors */
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
}

template <class Value> Value random_value()
{
    Value value{};
    TORCH_CHECK(getentropy(&value, sizeof value) == 0,
                "mtpool: getentropy: ", std::strerror(errno));
    return value;
}

/* A process that is killed, or that calls _exit(), cannot remove its socket. Such a socket refuses
 * connections. So does a new socket before its process listens, so only old ones are probed. */
void remove_abandoned_sockets()
{
    namespace fs = std::filesystem;
    const auto old = fs::file_time_type::clock::now() - std::chrono::minutes(1);
    std::error_code ignored;
    for (const fs::directory_entry &file : fs::directory_iterator("/dev/shm", ignored)) {
        const std::string name = file.path().filename();
        if (!name.starts_with("mtpool-") || !file.is_socket(ignored) ||
            file.last_write_time(ignored) > old)
            continue;
        const sockaddr_un address =
            address_of(std::strtoull(name.c_str() + std::strlen("mtpool-"), nullptr, 16));
        const socket_handle probe(open_socket(SOCK_NONBLOCK));
        if (connect(probe.descriptor, reinterpret_cast<const sockaddr *>(&address),
                    sizeof address) != 0 &&
            errno == ECONNREFUSED)
            unlink(address.sun_path);
    }
}

class server
{
  public:
    server()
    {
        remove_abandoned_sockets();
        const sockaddr_un address = address_of(name);
        int listener = open_socket();
        if (listener < 0 || fchmod(listener, S_IRUSR | S_IWUSR) != 0 ||
            bind(listener, reinterpret_cast<const sockaddr *>(&address), sizeof address) != 0 ||
            listen(listener, SOMAXCONN) != 0) {
            const std::string cause = std::strerror(errno);
            close(listener);
            TORCH_CHECK(false, "mtpool cannot share a tensor: ", address.sun_path, ": ", cause);
        }
        std::thread(serve, listener).detach();
        /* A forked child frees the tensors that it inherits. It must not take offers_lock, which a
         * thread of the parent may have held at the fork. */
        pthread_atfork(nullptr, nullptr, [] { has_offers = false; });
    }

    server(const server &) = delete;

    ~server()
    {
        if (getpid() == process_) /* a forked child must leave the parent's socket alone */
            unlink(address_of(name).sun_path);
    }

    const std::uint64_t name = random_value<std::uint64_t>();

  private:
    const pid_t process_ = getpid();
};

} // namespace

offer make_offer(mtpool *owner, const void *block, std::size_t size)
{
    static const server the_server;
    const offer fresh{the_server.name, random_value<decltype(offer::key)>()};
    std::lock_guard locked(offers_lock);
    const offer &standing = offers_by_block.try_emplace(block, fresh).first->second;
    blocks_by_key[standing.key] = {owner, block, size};
    has_offers = true;
    return standing;
}

[[gnu::noinline]] void withdraw_offer(const void *block)
{
    std::lock_guard locked(offers_lock);
    if (auto ended = offers_by_block.extract(block))
        blocks_by_key.erase(ended.mapped().key);
    has_offers = !offers_by_block.empty();
}

/* ---- The other process ---- */

descriptors accept_offer(const offer &wanted)
{
    const sockaddr_un address = address_of(wanted.server);
    const socket_handle owner(open_socket());
    TORCH_CHECK(
        TEMP_FAILURE_RETRY(connect(owner.descriptor, reinterpret_cast<const sockaddr *>(&address),
                                   sizeof address)) == 0 &&
            send(owner.descriptor, wanted.key.data(), sizeof wanted.key, MSG_NOSIGNAL) > 0,
        "mtpool cannot open a shared tensor: ", address.sun_path, ": ", std::strerror(errno),
        ". Its owner must be running, as the same user.");
    descriptors pieces;
    for (piece_message message{0, 1}; pieces.size() < message.count;) {
        envelope received(message);
        ssize_t length =
            TEMP_FAILURE_RETRY(recvmsg(owner.descriptor, &received.header, MSG_CMSG_CLOEXEC));
        const cmsghdr *rights =
            length == sizeof message ? CMSG_FIRSTHDR(&received.header) : nullptr;
        TORCH_CHECK(rights, "mtpool cannot open a shared tensor: its owner has freed it, or a ",
                    "process has run out of file descriptors");
        pieces.push_back({-1, message.size});
        std::memcpy(&pieces.back().descriptor, CMSG_DATA(rights), sizeof(int));
        if (pieces.size() == 1)
            allow_descriptors(message.count);
    }
    return pieces;
}

} // namespace mtp::torch
