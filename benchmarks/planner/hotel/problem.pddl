;;; Model-written.
(define (problem friday-noon)
    (:domain guest-house)
    (:objects
        mr-okafor ms-lindqvist dr-patel mrs-alvarez mr-chen - guest
        room-11 room-12 room-14 room-21 room-22 garden-suite - room
        lobby storeroom - place
        red-suitcase blue-suitcase rucksack - luggage
        cot kettle ironing-board - amenity
    )
    (:init
        (staying-in mr-okafor room-11) (checked-in mr-okafor)
        (staying-in ms-lindqvist room-21) (checked-in ms-lindqvist) (bill-paid ms-lindqvist)
        (staying-in dr-patel room-12) (checked-in dr-patel) (wake-up-call dr-patel)
        (waiting mrs-alvarez) (waiting mr-chen)
        (vacant room-14) (vacant room-22) (vacant garden-suite) (out-of-order room-22)
        (clean room-12) (clean garden-suite)
        (minibar-stocked room-11) (minibar-stocked room-22)
        (heating-on room-11) (heating-on room-21) (heating-on room-14)
        (owns mr-okafor blue-suitcase) (owns mrs-alvarez red-suitcase) (owns mr-chen rucksack)
        (located blue-suitcase room-11) (located red-suitcase lobby) (located rucksack lobby)
        (located cot storeroom) (located ironing-board room-21) (located kettle storeroom)
    )
    (:goal (and))
)
